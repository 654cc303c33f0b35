"""What the runtime's processes say to each other: ids, blocks, commands, events and messages."""
