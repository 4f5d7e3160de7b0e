import type { Pair } from "../model/data";

interface Props {
  label: string;
  value: string;
  /** Each value, and what to call it. */
  options: Pair<string>[];
  onChoose: (value: string) => void;
}

/** A value from the URL that is none of the options is offered too, so that it is seen. */
export function Choice({ label, value, options, onChoose }: Props) {
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  return (
    <label>
      {label}{" "}
      <select aria-label={label} value={value} onChange={(event) => onChoose(event.currentTarget.value)}>
        {all.map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}
