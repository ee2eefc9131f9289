width: 3
records: 7
