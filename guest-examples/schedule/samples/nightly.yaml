apiVersion: example.com/v1
kind: Schedule
metadata:
  name: report
spec:
  when: 0 6 1 1 *
  image: registry.example.com/report:3
---
apiVersion: example.com/v2
kind: Schedule
metadata:
  name: backup
spec:
  cron: 30 2 * * *
  job:
    image: registry.example.com/backup:1.0
    command: [backup, --all]
