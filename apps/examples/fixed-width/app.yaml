# Converts a carrier's fixed-width files, which have a header and a trailer, to fixed-width files for a billing system.
name: fixed-width
timezone: Europe/Amsterdam

sources:
  carrier:
    files: { directory: in, settle: 1s }
    format: { fixed: { encoding: windows-1252 } }
    record_type: { offset: 0, length: 3 }
    header:
      when: HDR
      schema:
        - carrier: { type: text not null, offset: 7, length: 8 }
        - number: { type: int not null, offset: 135, length: 6 }
    records:
      calls:
        when: CDR
        schema:
          - started_at: { type: timestamp not null, offset: 14, length: 14, format: '%Y%m%d%H%M%S' }
          - caller: { type: text not null, length: 21 } # without an offset, a field starts after the previous field
          - called: { type: text not null, length: 31 }
          - hours: { type: int not null, offset: 127, length: 2 }
          - minutes: { type: int not null, length: 2 }
          - seconds: { type: int not null, length: 2 }
    trailer:
      when: TRL
      schema:
        - calls: { type: int not null, offset: 141, length: 8 }
        - hours: { type: int not null, length: 6 }
        - minutes: { type: int not null, length: 2 }
        - seconds: { type: int not null, length: 2 }
    # The whole file fails if its records do not add up to the totals in its trailer.
    totals:
      - of: count(*)
        equals: trailer.calls
      - of: sum(3600 * hours + 60 * minutes + seconds)
        equals: 3600 * trailer.hours + 60 * trailer.minutes + trailer.seconds
    sequence:
      sender: header.carrier
      number: header.number
      wraps: { after: 999999, to: 1 }

sinks:
  billing:
    from: calls
    name: 'BILL_{sequence:6}.dat'
    format: { fixed: { time_format: '%Y%m%d%H%M%S' } }
    columns:
      - kind: { value: "'D'", width: 1 }
      - carrier: { value: header.carrier, width: 8 }
      - caller: { width: 21 }
      - called: { width: 31 }
      - started_at: { width: 14 }
      - seconds: { value: 3600 * hours + 60 * minutes + seconds, width: 7, pad: '0' }
    trailer:
      - kind: { value: "'T'", width: 1 }
      - records: { value: count(*), width: 9, pad: '0' }
      - seconds: { value: sum(seconds), width: 12, pad: '0' }
  # Writes one line for each input file, including duplicate and failed files.
  statistics:
    from: ledger
    columns: [unit, file, outcome, cause, read, passed, rejected, checksum]
