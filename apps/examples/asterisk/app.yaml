# Asterisk's cdr_csv. It appends to Master.csv, which is read as it grows and through logrotate's renames.
name: asterisk
timezone: UTC # the PBX's own zone, unless cdr.conf has usegmtime=yes

sources:
  pbx:
    files:
      directory: in # such as /var/log/asterisk/cdr-csv, where nothing is moved or written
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
      # cdr.conf adds these: the first with loguniqueid, the second with loguserfield, and the others with newcdrcolumns.
      # If one of them is off and a later one is on, remove its line here.
      - unique_id: { type: text, optional: true }
      - user_field: { type: text, optional: true }
      - peer_account: { type: text, optional: true }
      - linked_id: { type: text, optional: true }
      - sequence: { type: int, optional: true }

context:
  steps:
    # One call has several records with the same unique_id when it is forked or transferred. Without `sequence`,
    # two of them may differ in any one value, such as the account that ForkCDR has set.
    - name: once
      dedup:
        key: [unique_id, sequence, channel, called_channel, started_at, answered_at, ended_at, account, caller, called,
              context, last_application, last_data, billed_seconds, disposition, user_field]
        time: started_at
        keep: 30d

sinks:
  calls:
    columns: [unique_id, account, caller, called, started_at, answered_at, billed_seconds, disposition]
