# Kamailio's acc module, through db_flatstore, writes a line for each INVITE and each BYE, from several processes into
# several files. This makes one record of each call, whichever of its lines comes first.
name: kamailio

sources:
  accounting:
    files:
      directory: in # move the logs here once they are rotated
      pattern: '^(acc|missed_calls)_.*\.log$'
      settle: 0s # right only where files arrive by rename; the default waits for 5 quiet seconds
    format: { csv: { header: false, delimiter: '|' } }
    schema:
      - method: text not null
      - from_tag: text
      - to_tag: text
      - call_id: text not null
      - code: int
      - reason: text
      - at: { type: timestamp not null, format: epoch_seconds }
      # From here on, the columns are those of your `db_extra`.
      - request_type: text
      - caller: text
      - callee: text
      - destination: text
      - dialog: text

context:
  groups: { by: [call_id], count: 2 }
  steps:
    - name: calls
      stitch:
        key: [call_id]
        time: at
        values:
          started_at: min(at) FILTER (WHERE method = 'INVITE')
          ended_at: max(at) FILTER (WHERE method = 'BYE')
          code: first(code) FILTER (WHERE method = 'INVITE')
          caller: first(caller)
          callee: first(callee)
        # A call that was never answered has no BYE.
        complete: started_at IS NOT NULL AND (ended_at IS NOT NULL OR code >= 300)
        timeout: 6h

sinks:
  calls:
    where: status = 'complete'
    columns:
      - call_id
      - caller
      - callee
      - started_at
      - code
      - seconds: coalesce(date_diff('second', started_at, ended_at), 0)
  unmatched:
    where: status = 'incomplete'
    columns: [call_id, caller, callee, started_at, ended_at]
