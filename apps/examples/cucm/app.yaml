# Reads the call records of Cisco Unified Communications Manager (CUCM).
# Each node of a CUCM cluster numbers its files, and uploads them to the input directory by SFTP.
name: cucm

sources:
  calls:
    files:
      directory: in
      pattern: '^cdr_(?<cluster>.+)_(?<node>\d+)_(?<minute>\d{12})_(?<number>\d+)$'
      order: file.minute
      settle: 1s
      archive: { keep: 400d }
    sequence:
      sender: file.cluster || '_' || file.node
      number: file.number
    # The second line of a file lists the columns' SQL types, so it is skipped. Columns not in the schema are ignored.
    format: { csv: { skip_after_header: 1 } }
    schema:
      - id: { type: text not null, column: pkid }
      # Each node numbers its own calls, so a call is identified by call_manager and call_id together.
      - call_manager: { type: int not null, column: globalCallID_callManagerId }
      - call_id: { type: int not null, column: globalCallID_callId }
      - caller: { type: text, column: callingPartyNumber }
      - dialled: { type: text, column: originalCalledPartyNumber }
      - called: { type: text, column: finalCalledPartyNumber }
      - started_at: { type: timestamp not null, column: dateTimeOrigination, format: epoch_seconds }
      - answered_at: { type: timestamp, column: dateTimeConnect, format: epoch_seconds, null_if: 0 }
      - ended_at: { type: timestamp, column: dateTimeDisconnect, format: epoch_seconds, null_if: 0 }
      - seconds: { type: int not null, column: duration }
      - device: { type: text, column: origDeviceName }

context:
  steps:
    - name: once
      dedup: { key: [id, started_at], time: started_at, keep: 30d }

sinks:
  calls:
    columns:
      [id, cluster: file.cluster, call_id, caller, dialled, called, started_at, answered_at, seconds, device, call_manager]
