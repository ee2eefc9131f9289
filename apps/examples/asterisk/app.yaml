# Reads the call records of Asterisk's cdr_csv module, which appends to Master.csv.
# Millrace reads the file as it grows, and follows it when logrotate renames it.
name: asterisk
timezone: UTC # set this to the PBX's time zone, unless cdr.conf has usegmtime=yes

sources:
  pbx:
    files:
      directory: in # such as /var/log/asterisk/cdr-csv; Millrace moves and writes nothing there
      pattern: '^Master.*\.csv'
      growing: true
      settle: 1s
    format: { csv: { header: false } }
    schema:
      - account: text
      - caller: text
      - called: text
      - context: text
      - caller_id: text
      - channel: text not null
      - called_channel: text
      - last_application: text
      - last_data: text
      - started_at: timestamp not null
      - answered_at: timestamp
      - ended_at: timestamp not null
      - seconds: int not null
      - billed_seconds: int not null
      - disposition: text not null
      - ama_flags: text
      # These columns depend on cdr.conf: loguniqueid adds unique_id, loguserfield adds user_field, and newcdrcolumns
      # adds the last three. If a setting is off and a later setting is on, remove the missing field here.
      - unique_id: { type: text, optional: true }
      - user_field: { type: text, optional: true }
      - peer_account: { type: text, optional: true }
      - linked_id: { type: text, optional: true }
      - sequence: { type: int, optional: true }

context:
  steps:
    # A forked or transferred call has several records with the same unique_id. If `sequence` is not logged, two such
    # records may differ in only one value, such as the account that ForkCDR has set. So the key has many fields.
    - name: once
      dedup:
        key: [unique_id, sequence, channel, called_channel, started_at, answered_at, ended_at, account, caller, called,
              context, last_application, last_data, billed_seconds, disposition, user_field]
        time: started_at
        keep: 30d

sinks:
  calls:
    columns: [unique_id, account, caller, called, started_at, answered_at, billed_seconds, disposition]
