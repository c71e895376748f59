# On the head: prometheus --config.file=cluster/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 10s
scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: /home/ray/.ray/auth_token # Ray's token; remove these two lines if the cluster has none
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json] # Ray lists its nodes here
