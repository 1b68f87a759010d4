from tl_core.cli import main

main(prog_name="tlc")
