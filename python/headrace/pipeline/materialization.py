"""A feature group's store settings."""

from dataclasses import dataclass


@dataclass
class OfflineConfig:
    format: str = "parquet"
    partition_by: list[str] | str | None = None
    enabled: bool = True
    mode: str | None = None


@dataclass
class OnlineConfig:
    """Headrace has no online store, so a group that enables one is refused."""

    enabled: bool = True
    ttl_days: int | None = None


@dataclass
class Materialization:
    offline: OfflineConfig | bool | None = None
    online: OnlineConfig | bool | None = None
    event_time_col: str | None = None
