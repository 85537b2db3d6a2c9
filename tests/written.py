"""Reading tables that a test writes."""

import fitjax as fj
from fitjax.data.readers import read_source


def read(tmp_path, content, name="table.csv", **keywords):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return fj.load_data(path, **keywords)


def new_rows(tmp_path, data, text):
    (tmp_path / "new.csv").write_text(text)
    new = read_source(tmp_path / "new.csv", like=data.schema)
    return data.schema.conform(new.inputs, new.format).fillna(-1).to_numpy().tolist()
