"""One module for each command. They import the library late, so that --help is quick."""
