from asyncsdk.cli import main

main()
