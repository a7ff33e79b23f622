"""Union-find over a dict that maps each member to its parent."""


def find_root(parents: dict[str, str], member: str) -> str:
    """Return the root of `member`'s group, and halve the path to it in `parents`."""
    while member in parents:
        parents[member] = parents.get(parents[member], parents[member])
        member = parents[member]
    return member


def merge_groups(parents: dict[str, str], member: str, target: str) -> None:
    """Attach `member`'s group to `target`'s in `parents`."""
    member_root, target_root = find_root(parents, member), find_root(parents, target)
    if member_root != target_root:
        parents[member_root] = target_root
