"""GE ops on whole arrays: elementwise, creating, rearranging, indexing and reducing."""
