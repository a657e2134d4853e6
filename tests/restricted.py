"""Runs a command on this machine as it would run on a poorer one.

    restricted.py GUARD USER COMMAND...

What GUARD lacks is forbidden by a filter, as in a container. USER is `same`, or `nobody` for root.
"""

import errno
import os
import platform
import sys
from pathlib import Path

from leaklint.runtime.guards import linux, seccomp

UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
LANDLOCK_CREATE_RULESET = 444
FORBIDDEN = {"namespaces": [], "landlock": [UNSHARE], "python": [UNSHARE, LANDLOCK_CREATE_RULESET]}
NEW_MOUNTS, BIND, PRIVATE, NOBODY = 0x20000, 0x5000, 0x44000, 65534
PR_SET_NO_NEW_PRIVS = 38


def become_nobody(needed):
    """In a view of its own, in which the folders above those that it needs are open to all."""
    linux.call("unshare", NEW_MOUNTS)
    linux.call("mount", None, "/", None, PRIVATE, None)
    for folder in needed:
        closed = [above for above in folder.parents if not above.stat().st_mode & 0o001]
        if closed:
            inside = [f for f in needed if f.is_relative_to(closed[-1])]
            descriptors = [os.open(f, os.O_PATH) for f in inside]
            linux.call("mount", "tmpfs", str(closed[-1]), "tmpfs", 0, "mode=755")
            for inner, descriptor in zip(inside, descriptors, strict=True):
                inner.mkdir(parents=True, exist_ok=True)
                linux.call("mount", f"/proc/self/fd/{descriptor}", str(inner), None, BIND, None)
    os.chdir(needed[0])
    for path in (needed[0], *needed[0].rglob("*")):
        os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.environ.update(HOME=str(needed[0]), LEAKLINT_CACHE_DIR="/nonexistent")


guard, user, *command = sys.argv[1:]
if user == "nobody":
    prefixes = {Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parent.parent}
    become_nobody([Path.cwd(), *sorted(prefix.resolve() for prefix in prefixes)])
linux.call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
seccomp.install(seccomp.answering(FORBIDDEN[guard], errno.EPERM))
os.execv(command[0], command)
