"""Ways to get a cluster, one file each. `spec.providers` lists them."""
