"""Trees and schemes from and to files, dictionaries and graphs."""
