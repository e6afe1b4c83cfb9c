"""Everything that touches the disk: files, descriptors, the spine, the door, mailboxes and Git."""
