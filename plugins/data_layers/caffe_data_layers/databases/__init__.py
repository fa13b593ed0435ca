"""LMDB and LevelDB, and the Datums in them."""
