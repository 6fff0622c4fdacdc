"""The local cache: results by key, and the checks that a result still holds."""
