"""The local page. Its views are templates over operations, and it has no logic of its own."""
