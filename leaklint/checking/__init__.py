"""Checks files: settings, rules, `noqa`, the baseline, cached results and workers."""
