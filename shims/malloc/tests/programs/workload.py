"""Allocates on several threads, and forks and starts programs meanwhile."""

import hashlib
import json
import os
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor


def digest(seed: int) -> str:
    rows = [{"id": n, "name": f"row {n * seed}" * (n % 90), "tags": list(range(n % 80))} for n in range(3000)]
    text = json.dumps(sorted(json.loads(json.dumps(rows)), key=lambda row: row["name"]))
    return hashlib.sha256(zlib.compress(text.encode(), 1)).hexdigest()


with ThreadPoolExecutor(4) as pool:
    digests = pool.map(digest, range(8))
    child = os.fork()
    if child == 0:
        os.write(1, f"child {digest(100)}\n".encode())
        os._exit(0)
    print("status", os.waitpid(child, 0)[1])
    print(subprocess.run(["sort"], input="\n".join(digests), capture_output=True, text=True, check=True).stdout)
