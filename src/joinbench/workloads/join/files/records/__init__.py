"""What writers record beside a table's files about which of them count.

However the files were reached, every folder above them is searched (`folders`). `check` then
applies the records of versioned tables (`versioned`, `delta`) and of single writes (`commits`).
"""
