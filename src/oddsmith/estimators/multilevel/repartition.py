"""The former name of `grouping.shard_rows` for partitioned rows."""

from oddsmith.estimators.multilevel.grouping import _shard_partitions as dealt_shards

__all__ = ["dealt_shards"]
