"""The parts of a report. Each topic has its reducer, types, tables and findings together."""
