"""An installation over the years: upgrades, newer defaults, services, backups and removal."""
