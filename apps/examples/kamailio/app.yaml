# Kamailio's acc module, with db_flatstore, writes a line for each INVITE and each BYE. Several processes write to
# several files, so the lines of a call can arrive in any order. This app makes one record for each call.
# Flag only the first INVITE of a call for accounting, as the default kamailio.cfg does. The app cannot tell the line of
# a re-INVITE from the line of a first INVITE.
name: kamailio

sources:
  accounting:
    files:
      directory: in # move the logs here once they are rotated
      pattern: '^(acc|missed_calls)_.*\.log$'
      settle: 0s # safe only if files arrive by rename; by default, a file must stay unchanged for 5s
    format: { csv: { header: false, delimiter: '|', quote: none } }
    schema:
      - method: text not null
      - from_tag: text
      - to_tag: text
      - call_id: text not null
      - code: int
      - reason: text
      - at: { type: timestamp not null, format: epoch_seconds }
      # The remaining columns must match your `db_extra` setting.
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
        # A BYE that gets an authentication challenge (401, 407) is sent again, so it does not end the call.
        is_end: method = 'BYE' AND coalesce(code, 200) NOT IN (401, 407)
        # The tags are part of the key, because a forked call may be answered twice, with different tags.
        # They are sorted, because a BYE from the callee has from_tag and to_tag swapped.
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
        timeout: 6h # must be longer than the longest call
    - filter: { where: status = 'complete', else: halves }
    - name: answered
      select: [call_id, caller, callee, started_at, code, seconds: "date_diff('second', started_at, ended_at)"]

    # A code of 300 or more may mean one failed branch, a redirect or a challenge, and the call may still be answered
    # afterwards. So a call counts as failed only when no more of its lines can arrive.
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
