STEPS=1
def is_field_model(f): return False
