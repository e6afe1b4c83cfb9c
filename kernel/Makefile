# `make tick`, `make daemon.status` and every other task of tasks.py. Pass options as ARGS="--drain".
INV ?= inv

help:
	@$(INV) --list

Makefile: ;

%:: FORCE
	@$(INV) $@ $(ARGS)

FORCE: ;
