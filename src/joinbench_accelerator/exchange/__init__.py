"""Moving one table's rows between workers, by their keys. A join does so for two."""
