# Prometheus's service account must be allowed to list and watch pods.
scrape_configs:
  - job_name: collector
    scrape_interval: 30s
    authorization:
      credentials_file: /etc/collector/token
    kubernetes_sd_configs:
      - role: pod
        # Every pod found is sent the token: list only the namespaces that hold it already.
        namespaces: {names: [collector]}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: collector, action: keep}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
