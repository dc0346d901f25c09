module late

go 1.25
