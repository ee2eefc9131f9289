# Reports when a SIM appears in a device that it has not used recently.
# This app needs the binary that is built from src/main.rs.
name: devices

sources:
  attaches:
    files: { directory: in, settle: 0s } # 0s is safe only if files arrive by rename
    format: { custom: { use: netstrings } }
    schema: [sim: text not null, device: int, at: timestamp not null]

context:
  groups: { by: [sim], count: 2 }
  steps:
    - name: recent
      custom: { use: recent_devices, inputs: [device], key: [sim], time: at, keep: 90d }

sinks:
  changes: { where: is_new_device, columns: [sim, device, at] }
