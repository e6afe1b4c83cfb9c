"""What the vendor runtimes share. Each is a child process that has none of its own tools and all of ours."""
