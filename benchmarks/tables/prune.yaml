name: prune
description: read one small partition of many
input: {kind: parquet, value: "{tables}/many_partitions"}
tasks:
- stages:
  - filter: part = 7
  - select: [id]
