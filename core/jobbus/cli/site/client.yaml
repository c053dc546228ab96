# As /etc/jobbus/client.yaml, it tells `jobbus top` and the other commands where the hub is.
url: "http://@hub:9782"
