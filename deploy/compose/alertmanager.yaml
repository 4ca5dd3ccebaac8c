# The demo's alert lasts 20 seconds. For production, start from ../prometheus/.
route:
  receiver: pager
  group_by: [job, model]
  group_wait: 1s
  group_interval: 2s
  routes:
    - matchers: ['severity="info"']
      receiver: nobody

receivers:
  - name: nobody
  - name: pager
    webhook_configs:
      - url: http://pager:5001/
