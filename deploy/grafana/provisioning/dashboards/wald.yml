apiVersion: 1
providers:
  - name: wald
    type: file
    options: { path: /etc/dashboards }
