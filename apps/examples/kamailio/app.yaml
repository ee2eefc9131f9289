# Kamailio's acc module, through db_flatstore, writes a line for each INVITE and each BYE, from several processes into
# several files. This makes one record of each call, whichever of its lines comes first. As in the kamailio.cfg that comes
# with it, only the first INVITE of a call is to be flagged for accounting, since its line looks like that of a re-INVITE.
name: kamailio

sources:
  accounting:
    files:
      directory: in # move the logs here once they are rotated
      pattern: '^(acc|missed_calls)_.*\.log$'
      settle: 0s # right only where files arrive by rename; the default waits for 5 quiet seconds
    format: { csv: { header: false, delimiter: '|', quote: none } }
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

chain:
  steps:
    # Other lines, such as those of ACK, CANCEL and early media, neither start nor end a call.
    - filter: method IN ('INVITE', 'BYE') AND coalesce(code, 200) >= 200
    - name: lines
      set:
        is_answer: method = 'INVITE' AND code < 300
        # A BYE that is challenged for a password is sent again.
        is_end: method = 'BYE' AND coalesce(code, 200) NOT IN (401, 407)
        # The callee's BYE has the tags the other way round. A forked call may be answered twice, with other tags.
        tags: concat(least(from_tag, to_tag), ' ', greatest(from_tag, to_tag))

context:
  groups: { by: [call_id], count: 2 }
  steps:
    - filter: is_answer OR is_end
    - name: calls
      stitch:
        key: [call_id, tags]
        time: at
        values:
          started_at: min(at) FILTER (WHERE is_answer)
          ended_at: min(at) FILTER (WHERE is_end)
          code: first(code) FILTER (WHERE is_answer)
          caller: first(caller) FILTER (WHERE is_answer)
          callee: first(callee) FILTER (WHERE is_answer)
        complete: started_at IS NOT NULL AND ended_at IS NOT NULL
        timeout: 6h # longer than any call
    - filter: { where: status = 'complete', else: halves }
    - name: answered
      select: [call_id, caller, callee, started_at, code, seconds: "date_diff('second', started_at, ended_at)"]

    # A line with a code from 300 on may be one failed branch, a redirect or a challenge, after which the call is answered
    # all the same. So a call has failed only when no more of its lines can come.
    - name: attempts
      from: lines
      aggregate:
        by: [call_id]
        window: { session: 6h, time: at }
        values:
          signs_of_answer: count(*) FILTER (WHERE is_answer OR method = 'BYE')
          started_at: min(at)
          code: last(code)
          caller: first(caller)
          callee: first(callee)
    - filter: signs_of_answer = 0
    - name: failed
      select: [call_id, caller, callee, started_at, code, seconds: 0]

sinks:
  calls:
    from: [answered, failed]
  unmatched:
    from: halves
    columns: [call_id, caller, callee, started_at, ended_at]
