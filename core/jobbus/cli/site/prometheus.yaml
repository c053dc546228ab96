# Add this to prometheus.yml.
scrape_configs:
  - job_name: jobbus
    authorization: {credentials_file: /etc/prometheus/scrape-token}
    static_configs:
      - targets: ["@hub:9780"]
