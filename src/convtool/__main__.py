from convtool.cli import main

main(prog_name="convtool")
