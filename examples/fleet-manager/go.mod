module example.com/fleet-manager

go 1.19
