"""Everything that a user waits for, at several sizes, each beside a peer where there is one."""
