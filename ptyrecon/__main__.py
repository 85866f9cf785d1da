from ptyrecon.cli import main

main(prog_name="ptyrecon")
