"""Which ceiling each range that declares its work is up against, and how near it comes."""
