"""What the owner can ask for. Each operation is defined once, and click, invoke, the socket and the page reach it.

A module here is named after its operations' first word, and is imported only when that word is used.
"""
