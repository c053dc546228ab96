from jobbus.cli import main

main(prog_name="jobbus")
