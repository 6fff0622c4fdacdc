"""Projects with a `[tool.gpubuild]` table: reading, building, shipping and starting one."""
