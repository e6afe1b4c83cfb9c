"""Stand-ins for tests of duoduo and of channels written for it: a scripted model server and a clock."""
