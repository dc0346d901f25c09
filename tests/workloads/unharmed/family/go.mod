module family

go 1.25
