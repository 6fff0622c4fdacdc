"""Reads built files: ELF, fatbins, PTX, and the stamp that gpubuild leaves in them."""
