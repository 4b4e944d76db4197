groups:
  - name: stillskip
    rules:
      - alert: StillskipDown
        expr: up{job="stillskip"} == 0
        for: 2m
        annotations:
          summary: "The daemon at {{ $labels.instance }} does not answer"
      - alert: CameraOffline
        expr: stillskip_camera_online == 0
        for: 5m
        annotations:
          summary: "Camera {{ $labels.camera }} gives no pictures"
      - alert: CameraFailed
        expr: stillskip_camera_failed == 1
        annotations:
          summary: "Camera {{ $labels.camera }} has failed, and is not tried again"
      - alert: CameraIsolated
        expr: stillskip_camera_isolated == 1
        annotations:
          summary: "Camera {{ $labels.camera }} keeps crashing its ingest process"
      - alert: FramesDropped
        expr: sum by (camera) (rate(stillskip_dropped_frames_total[10m])) > 0.05 * sum by (camera) (rate(stillskip_frames_total[10m]))
        for: 10m
        annotations:
          summary: "Camera {{ $labels.camera }} loses over 5% of its frames"
      - alert: RedisTakesNoWrites
        expr: stillskip_redis_up == 0
        for: 1m
        annotations:
          summary: "Records wait in the spool at {{ $labels.instance }}"
      - alert: SpoolFilling
        expr: sum by (instance) (stillskip_spool_bytes) > 5e8
        annotations:
          summary: "The spool at {{ $labels.instance }} is past half of its default size"
      - alert: WorkersBehind
        expr: stillskip_consumer_lag_seconds > 120
        for: 5m
        annotations:
          summary: "Group {{ $labels.group }} is behind on camera {{ $labels.camera }}"
      - alert: CamerasUnplaced
        expr: max(stillskip_fleet_unplaced_cameras) > 0
        for: 2m
        annotations:
          summary: "No member of the fleet runs {{ $value }} of its cameras"
      - alert: ArchiveFailing
        expr: stillskip_archive_failing == 1
        for: 5m
        annotations:
          summary: "The archiver at {{ $labels.instance }} cannot write"
