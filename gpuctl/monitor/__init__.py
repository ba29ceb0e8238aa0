"""Measuring over time. Use these names through `gpuctl` itself."""

from gpuctl.monitor._usage import Usage, UsageTracker, track_usage, usage

__all__ = ["Usage", "UsageTracker", "track_usage", "usage"]
